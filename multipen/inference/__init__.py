"""The final fit at the tuned lambdas, and its covariance, edf, intervals and hypothesis tests."""
