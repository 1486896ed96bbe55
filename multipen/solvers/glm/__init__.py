"""Fit at fixed lambdas for families other than least squares, by Newton's method on the deviance.

`equations` is the entry point. Each Newton step solves one of the least-squares `Equations`.
"""
