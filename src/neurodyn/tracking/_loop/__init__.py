"""The predict-and-correct loop that every tracker shares."""
