"""What a user would write without neurodyn, to time its commands against."""
