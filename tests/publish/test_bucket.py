import sys

import pytest

from gpukiln.core.errors import NetworkError, UsageError
from gpukiln.core.s3 import Bucket
from gpukiln.core.settings import Settings
from support.servers import HOST, free_ports, s3_environ


def bucket_with(environ, url="s3://kiln/x", home=None):
    return Bucket(url, Settings(home, home, environ=environ))


def test_objects_come_back_as_they_were_put(s3, tmp_path):
    bucket, key = s3.open(s3.new_url() + "//deep/"), "a b/é+1.whl"
    assert (bucket.get(key), bucket.head(key), bucket.download(key, tmp_path / "copy")) == (None, None, False)
    (tmp_path / "big").write_bytes(bytes(range(256)) * 20_000)
    assert bucket.put(key, tmp_path / "big", sha256="abc")
    assert bucket.put("other", b"")
    assert bucket.download(key, tmp_path / "copy")
    assert bucket.get(key) == (tmp_path / "copy").read_bytes() == (tmp_path / "big").read_bytes()
    assert bucket.head(key).sha256 == "abc"
    assert [(entry.key, entry.size) for entry in bucket.list()] == [(key, 5_120_000), ("other", 0)]
    bucket.delete(key)
    bucket.delete(key)
    assert bucket.list("a") == ()


def test_a_condition_that_does_not_hold_writes_nothing(s3):
    bucket = s3.open(s3.new_url())
    assert [bucket.put("key", value, if_absent=True) for value in (b"1", b"2")] == [True, False]
    _, etag = bucket.get_with_etag("key")
    assert [bucket.put("key", value, if_etag=etag) for value in (b"3", b"4")] == [True, False]
    assert not bucket.put("missing", b"5", if_etag=etag)
    assert (bucket.get("key"), bucket.get("missing")) == (b"3", None)


def test_with_no_keys_a_public_bucket_can_be_read_only(s3):
    url = s3.new_url()
    s3.open(url).put("key", b"1")
    anonymous = bucket_with({"AWS_ENDPOINT_URL": s3.endpoint}, url)
    assert anonymous.get("key") == b"1"
    with pytest.raises(NetworkError, match="AccessDenied") as caught:
        anonymous.put("key", b"2")
    assert "AWS_ACCESS_KEY_ID" in caught.value.fix


def test_failures_are_network_errors_and_not_misses(s3):
    with pytest.raises(NetworkError, match="SignatureDoesNotMatch"):
        bucket_with(s3.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}).get("key")
    with pytest.raises(NetworkError, match="NoSuchBucket"):
        s3.open("s3://absent").get("key")
    with pytest.raises(NetworkError, match="cannot read s3://kiln/x/key"):
        bucket_with(s3_environ(f"http://{HOST}:{free_ports(1)[0]}")).get("key")


@pytest.mark.parametrize(
    "wrong", [{"AWS_SECRET_ACCESS_KEY": ""}, {"AWS_ENDPOINT_URL": HOST}, {"AWS_PROFILE": "absent"}]
)
def test_wrong_settings_are_usage_errors(tmp_path, wrong):
    with pytest.raises(UsageError):
        bucket_with(s3_environ(f"http://{HOST}:1") | wrong, home=tmp_path)


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(UsageError) as caught:
        bucket_with(s3_environ(f"http://{HOST}:1"))
    assert "s3 extra" in caught.value.fix
