"""Crops, flips and colours of pictures and clips."""
