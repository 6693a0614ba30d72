"""Opens a data set of any format. Nobody declares one: the records' content decides."""

from configs.errors import UserError
from records import index_cache, storage
from records.dataset import Dataset
from records.layout import find_set
from records.survey import survey


def open_dataset(path: str, run_dir: str = "") -> Dataset:
    """Writes nothing. Uses the index cached in `run_dir`, if it is still valid."""
    path = storage.absolute(path)
    with storage.explained(path, "read"):
        records = find_set(path)
        if records.faults:
            raise UserError(f"{'; '.join(records.faults[:5])}. Copy or create the files again.")
        cached = index_cache.load(run_dir, records) if run_dir else None
        return Dataset(path, records, cached or survey(records), run_dir if cached else "")
