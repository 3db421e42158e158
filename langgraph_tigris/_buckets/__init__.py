"""The kinds of bucket: S3, a folder and memory."""
