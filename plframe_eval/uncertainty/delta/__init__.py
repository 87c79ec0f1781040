"""The delta method: a metric's error from how much each row or cluster moves it, in one more pass at any size."""
