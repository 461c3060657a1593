"""Faults in what an ElasticDL server saves."""

TARGET = "elasticdl.python.ps.embedding_table"


def lost_row(slices):
    return type(slices)(slices.values[:-1], slices.indices[:-1])


def halved_rows(slices):
    return type(slices)(slices.values / 2, slices.indices)


def plant(module, fault):
    export = module.EmbeddingTable.to_indexed_slices
    module.EmbeddingTable.to_indexed_slices = lambda table: fault(export(table))
