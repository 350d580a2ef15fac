"""Finding typed words in video, with a keyword spotter or with any recogniser."""
