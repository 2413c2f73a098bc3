"""NumPy code that computes the derivatives of special functions. It knows nothing of rules.

A kernel is called as `kernel(y, *args, wrt=...)`. `y` is the function's value, which saves work
for some; `wrt` holds one argument position for each differentiation, in increasing order. All
arrays are one-dimensional, of one length, and in double precision: `arrays.evaluate` sees to that.

A slope is a short formula for the first derivative in the function's argument. It is called as
`slope(y, *args)`, on whole arrays in double precision that are not yet broadcast, and returns a new
array and where that is accurate. The kernel gets the other elements, and those that are not finite.
"""
