"""The composed config and the model directory."""
