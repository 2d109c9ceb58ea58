description: Will a support ticket miss its SLA? On 24,918 real ServiceNow tickets.

# The data is the "Incident management process enriched event log" of Amaral, Fantinato and Peres, UCI Machine
# Learning Repository, doi:10.24432/C57S4H. Download it, zipped or not, and run:
#
#   embedbank run pipelines/incidents.yaml --data FOLDER

sources:
  log:
    first_of: [incident_event_log.csv, incident_event_log.zip]
    null_values: "?"
    time_format: "%d/%m/%Y %H:%M"
    times: sys_updated_at

  # What is known when a ticket opens comes from its first event, and its outcome from its last. The log copies
  # resolved_at, resolved_by, closed_at and closed_code onto every event, so they are left out: they would leak.
  ticket:
    query: |
      WITH outcome AS (
        SELECT number, sys_updated_at AS known_at, NOT made_sla AS missed_sla, reassignment_count
        FROM log
        QUALIFY row_number() OVER (PARTITION BY number ORDER BY sys_updated_at DESC, sys_mod_count DESC) = 1
      )
      SELECT caller_id, opened_by, location, category, subcategory, u_symptom, assignment_group, assigned_to,
             impact, urgency, priority, contact_type, incident_state, sys_updated_at AS time,
             known_at, missed_sla, outcome.reassignment_count
      FROM log JOIN outcome USING (number)
      QUALIFY row_number() OVER (PARTITION BY number ORDER BY sys_updated_at, sys_mod_count) = 1
      ORDER BY time, number

tables:
  opened_incidents:
    query: SELECT * EXCLUDE (known_at, missed_sla, reassignment_count) FROM ticket
    ids: &ids [caller_id, opened_by, location, category, subcategory, u_symptom, assignment_group, assigned_to]
    time: time
  closed_incidents:
    query: |
      SELECT caller_id, opened_by, location, category, subcategory, u_symptom, assignment_group, assigned_to,
             known_at AS closed, missed_sla AS missed, reassignment_count,
             ln(1 + epoch(known_at - time) / 3600) AS log_hours
      FROM ticket
    ids: *ids
    time: closed

labels:
  sla:
    query: SELECT * EXCLUDE (reassignment_count) FROM ticket
    target: missed_sla
    time: time
    known_at: known_at
    ids: *ids
  reassigned:
    query: SELECT * EXCLUDE (missed_sla, reassignment_count), reassignment_count > 0 AS reassigned FROM ticket
    target: reassigned
    time: time
    known_at: known_at
    ids: *ids

embeddings:
  caller:
    description: Callers whose tickets miss their SLA in the same circumstances lie close together.
    labels: sla
    key: caller_id
    features: [priority, contact_type]
    dim: 8
    every: 14d
    owner: support
  symptom:
    description: Symptoms that the same groups and subcategories handle lie close together.
    method: svd
    events: opened_incidents
    key: u_symptom
    context: [subcategory, assignment_group]
    dim: 8
    every: 14d
    owner: support

models:
  sla:
    labels: sla
    tables: [opened_incidents, closed_incidents]
    embeddings: [caller, symptom]
    holdout: 2016-05-01
    report: reports/sla.html
  # A second model reads the caller embedding by name, and trains no vectors of its own.
  reassigned:
    labels: reassigned
    embeddings: [caller]
    embedding_mode: off
    holdout: 2016-05-01
    preset: fast
