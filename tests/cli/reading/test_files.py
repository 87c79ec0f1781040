import gzip
import json

import pytest

from tests.cli.samples import BY_CITY, CLEAN, EXPECTED, ROWS, save


@pytest.mark.parametrize(
    "files",
    [["one [1].PARQUET"], ["rows.arrow"], ["rows.CSV.GZ"], ["hive"], ["parts/*.pq"], ["parts", "parts/0.pq"]],
)
def test_files_folders_and_globs(command, tmp_path, files):
    ROWS.write_parquet("one [1].PARQUET")
    ROWS.write_ipc("rows.arrow")
    save("rows.CSV.GZ", gzip.compress(CLEAN.encode()))
    for city, folder in ("Köln", "hive/city=Köln"), ("NA", "hive/city=NA"), ("NA", "hive/_temporary"):
        ROWS.filter(city=city).drop("city").write_parquet(f"{folder}/0.parquet", mkdir=True)
    for number, part in enumerate(ROWS.iter_slices(2)):
        part.write_parquet(f"parts/{number}.pq", mkdir=True)
    assert json.loads(command("metrics", *files, *BY_CITY)) == EXPECTED
