"""`proxy=`: the labelled sample, the test that it is random, and its correction by the stand-ins."""
