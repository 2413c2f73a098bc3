"""NumPy code that computes the derivatives of special functions. It knows nothing of rules.

A kernel is called as `kernel(y, *args, wrt=...)`. `y` is the function's value, which saves work
for some; `wrt` holds one argument position for each differentiation, in increasing order. All
arrays are one-dimensional, of one length, and in double precision: `arrays.evaluate` sees to that.
"""
