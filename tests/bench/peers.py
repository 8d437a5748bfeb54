"""`peers.py TOOL` runs another tool once. Its arguments hold passwords, so they come on stdin."""

import json
import os
import sys


def apitap(**arguments):
    import apitap

    apitap.transfer(**arguments)


def connectorx(src, table, split_on, path):
    import connectorx
    import pyarrow.csv
    import pyarrow.fs
    import pyarrow.parquet

    rows = connectorx.read_sql(
        src,
        f"SELECT * FROM {table}",
        partition_on=split_on,
        partition_num=os.cpu_count(),
        return_type="arrow",
    )
    lake = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
    )
    if path.endswith(".csv"):
        with lake.open_output_stream(path) as file:
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False))
    else:
        pyarrow.parquet.write_table(rows, path, filesystem=lake)


if __name__ == "__main__":
    {"apitap": apitap, "connectorx": connectorx}[sys.argv[1]](**json.load(sys.stdin))
