"""What the recent rows show: units, seasons, leading channels and nonlinearity."""
