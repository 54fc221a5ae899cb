"""A decoder for very short column chunks, where pyarrow's fixed cost for each chunk is most of the time.

It takes only the plainest numeric chunks. Anything else, damage included, is left to pyarrow.
"""
