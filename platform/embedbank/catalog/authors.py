from embedbank.catalog.records import written_by as written_by
