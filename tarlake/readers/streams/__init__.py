"""What a training loop iterates over, saves and resumes."""
