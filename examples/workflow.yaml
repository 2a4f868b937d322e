# Copies the last thirty days of orders, then sums them and tells a CRM at once, and reports both.
# POST /v1/pipelines/import takes this file as it is.
acequia: 1
name: nightly
connections:
  - { name: shop, type: postgres }
  - { name: warehouse, type: postgres }
  - { name: crm, type: http }
jobs:
  - name: push-to-crm
    type: http
    connection: crm
    path: /syncs
    body: { since: "{pipeline:cutoff}" }
    outputs: { sync_id: $.id }
    retries: 3
definition:
  variables:
    days: { default: 30, overridable: true }
    sync_id: { default: null, description: Stays null if the push fails. }
  steps:
    - name: window
      type: variables
      set:
        cutoff: CAST(now() - interval '{pipeline:days} days' AS date)
    - name: copy
      type: replicate
      source: shop
      destination: warehouse
      write_mode: merge
      tables:
        - { name: orders, where: "placed_at >= {pipeline:cutoff}" }
    - name: after
      type: parallel
      branches:
        - - name: totals
            type: sql
            connection: warehouse
            sql: SELECT sum(total) AS revenue FROM orders WHERE placed_at >= {pipeline:cutoff}
        - - { name: push, type: job, job: push-to-crm }
    - name: report
      type: http
      when: "{pipeline:copy.rows_read} > 0"
      connection: crm
      path: /reports
      body:
        sync: "{pipeline:sync_id}"
        orders: "{pipeline:copy.rows_read}"
        revenue: "{pipeline:revenue}"
