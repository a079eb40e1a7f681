"""The NNAPI front end.

`builder` collects the plain `records` of a model, `validation` checks them, and `storage` turns
them into bytes. None of those imports the compiler. `reader` takes the bytes back, and
`translation` hands each operation to its lowering in `operations`.
"""
