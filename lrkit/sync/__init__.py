"""Audio-visual synchronisation: which face speaks, and how late the audio is."""
