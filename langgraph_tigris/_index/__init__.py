"""Finding threads: the entries under index/ and recent/, and what they lead to."""
