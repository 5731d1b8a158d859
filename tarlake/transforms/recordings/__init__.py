"""Transforms that make arrays of sound and video files which were stored or adopted as they are."""
