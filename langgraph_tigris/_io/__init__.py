"""What an operation may ask of a bucket, and the driver that runs operations on one."""
