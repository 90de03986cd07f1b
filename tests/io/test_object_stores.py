"""What cannot be run here is tried against each library's own signatures and errors."""

import uuid
from pathlib import Path
from unittest import mock

import adlfs
import azure.core.exceptions
import botocore.exceptions
import gcsfs.retry
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from leafscape.io import files


@pytest.fixture
def bucket():
    return f"memory://{uuid.uuid4().hex}"


@pytest.mark.parametrize(
    ("status", "passes"), [(401, False), (403, False), (429, True), (503, True)]
)
def test_only_errors_that_may_pass_are_retried(status, passes):
    with pytest.raises((OSError, gcsfs.retry.HttpError)) as from_gcs:
        gcsfs.retry.validate_response(status, b"no", "bucket/key")
    answer = {"ResponseMetadata": {"HTTPStatusCode": status}}
    from_azure = azure.core.exceptions.HttpResponseError()
    from_azure.status_code = status
    for error in (from_gcs.value, botocore.exceptions.ClientError(answer, "Get"), from_azure):
        assert files.is_transient(error) == passes
    assert not files.is_transient(botocore.exceptions.NoCredentialsError())


def test_removing_a_path_is_no_pattern(bucket):
    for name in ("run[12]/a", "run1/a", "r*/a"):
        files.write_bytes(f"{bucket}/{name}", b"x")
    files.remove(f"{bucket}/run[12]")
    files.remove(f"{bucket}/r*")
    assert [entry.name for entry in files.walk(bucket)] == ["run1/a"]


def test_a_move_on_azure_has_ended_before_its_source_goes(monkeypatch):
    store = mock.create_autospec(adlfs.AzureBlobFileSystem, instance=True)
    store.protocol = adlfs.AzureBlobFileSystem.protocol
    store.info.return_value = {"type": "file"}
    monkeypatch.setattr(files, "locate", lambda url: (store, url.removeprefix("az://")))
    files.move("az://box/old", "az://box/new")
    assert [call[0] for call in store.method_calls] == ["get_file", "put_file", "info", "rm_file"]


def test_a_file_is_downloaded_once_for_each_version(bucket, monkeypatch):
    get_file = mock.create_autospec(
        MemoryFileSystem.get_file, side_effect=MemoryFileSystem.get_file
    )
    monkeypatch.setattr(MemoryFileSystem, "get_file", get_file)
    for content in (b"one", b"one", b"longer"):
        files.write_bytes(f"{bucket}/grid.nc", content)
        with files.local_copy(f"{bucket}/grid.nc") as path:
            assert Path(path).read_bytes() == content
    files.drop_copies()
    assert get_file.call_count == 2 and not Path(path).exists()
