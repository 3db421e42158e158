"""Checking a bucket: setup, doctor, verify and usage."""
