"""Private joins and reports on Spark's DataFrames. It needs `pip install "pgpsi[spark]"`.

    sales = Index("host=db1,db2,db3 dbname=crm user=agency", "sales")
    sales.count(df, on="email")

Each of Spark's tasks runs one part of the query against one of the hosts.
"""

try:
    from ._index import Index
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("pyspark", "pyarrow"):
        raise
    message = f'pgpsi.spark needs {error.name}; run pip install "pgpsi[spark]"'
    raise ModuleNotFoundError(message, name=error.name) from None

__all__ = ["Index"]
