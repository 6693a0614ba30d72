from tests.cloud.fixtures import api, bucket, gcs, plug_in, storage_server, vm  # noqa: F401
