-- What lists and searches need of each job, so that a job at rest need not be in memory.
CREATE TABLE summaries (
    id INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    sweep TEXT,
    labels TEXT, -- JSON
    output_dir TEXT NOT NULL,
    phase TEXT NOT NULL,
    changed_ms INTEGER NOT NULL,
    at_rest INTEGER NOT NULL -- nothing happens to the job until someone names it
);
CREATE INDEX summaries_by_sweep ON summaries (sweep) WHERE sweep IS NOT NULL;

INSERT INTO summaries
SELECT id, name, json_extract(spec, '$.spec.sweep.of'), json_extract(coalesce(next_spec, spec), '$.metadata.labels'),
       json_extract(spec, '$.spec.output_dir'), json_extract(state, '$.phase'),
       json_extract(state, '$.counted_until_ms'),
       json_extract(state, '$.phase') IN ('Suspended', 'Succeeded', 'Failed', 'Cancelled')
FROM jobs;

-- Attempts that are over, but whose nodes may hold something that is not home. One may outlive its job.
CREATE TABLE leftovers (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    record TEXT NOT NULL, -- JSON
    PRIMARY KEY (job, attempt)
);

-- Deleted rows may have left copies in the file. Format 1 never removed those.
ALTER TABLE controller ADD COLUMN needs_vacuum INTEGER NOT NULL DEFAULT 0;
UPDATE controller SET needs_vacuum = EXISTS (SELECT 1 FROM sqlite_sequence);
