"""What kind of problem a frame poses, and where a model fails on it."""
