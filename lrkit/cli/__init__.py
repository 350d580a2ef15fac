"""Commands: parse, call the library, print. Heavy imports stay inside the commands."""
