SELECT json_build_object(
  'name', json_build_object('schema', n.nspname, 'name', c.relname),
  'kind', :kind,
  'estimated_rows', :estimated_rows,
  'descendants', ARRAY(
     SELECT json_build_object('schema', s.nspname, 'name', d.relname)
     FROM pg_class d JOIN pg_namespace s ON s.oid = d.relnamespace WHERE d.oid = ANY (tree.oids) AND d.oid <> c.oid),
  -- pg_relation_size would wait for a lock on the table, so the planner's figures serve.
  'bytes', current_setting('block_size')::int8 * (
     SELECT max(greatest(p.relpages, pg_stat_get_live_tuples(p.oid) / 64)) FROM pg_class p WHERE p.oid = ANY (tree.oids)),
  'access', json_build_object(
     'select', has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'),
     'insert', has_any_column_privilege(c.oid, 'INSERT'),
     'update', has_table_privilege(c.oid, 'UPDATE'),
     'delete', has_table_privilege(c.oid, 'DELETE'),
     'own', pg_has_role(c.relowner, 'USAGE')),
  'columns', ARRAY(
     SELECT json_build_object(
       'name', a.attname,
       'type', :column_type,
       'number', CASE WHEN c.relkind IN ('r', 'p') THEN a.attnum END,
       'not_null', a.attnotnull,
       'collation', (SELECT format('%s.%I', o.collnamespace::regnamespace, o.collname) FROM pg_collation o, pg_type t
                     WHERE a.attcollation NOT IN (0, 100) AND o.oid = a.attcollation
                       AND t.oid = a.atttypid AND t.typcollation <> a.attcollation),
       'expression', pg_get_expr(d.adbin, d.adrelid),
       -- Built-in functions have ids of up to four digits.
       'calls_local_function', coalesce(d.adbin::text ~ 'funcid \d{5}', false),
       'generated', a.attgenerated,
       'identity', a.attidentity,
       'sequence', CASE WHEN a.attidentity <> '' OR d.oid IS NOT NULL THEN (
          SELECT json_build_object(
            'sql', s.oid::regclass::text, 'name', s.relname, 'increment', q.seqincrement,
            'highest', coalesce(CASE WHEN has_sequence_privilege(s.oid, 'SELECT, USAGE') THEN pg_sequence_last_value(s.oid) END,
                                greatest(q.seqstart, 1) - 1),
            'owned', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = s.oid AND refobjid = c.oid))
          FROM pg_class s JOIN pg_sequence q ON q.seqrelid = s.oid
          WHERE s.oid = ANY (ARRAY(
            SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
            UNION ALL SELECT objid FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i'))
          LIMIT 1) END)
     FROM pg_attribute a LEFT JOIN pg_attrdef d ON a.atthasdef AND d.adrelid = a.attrelid AND d.adnum = a.attnum
     WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
  'indexes', ARRAY(
     SELECT json_build_object(
       'name', x.relname,
       'primary', i.indisprimary,
       'unique', i.indisunique,
       'columns', ARRAY(
          SELECT json_build_object('name', a.attname, 'descending', i.indoption[k.place::int - 1] & 1 = 1)
          FROM unnest(i.indkey::int2[]) WITH ORDINALITY k(attnum, place)
          JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
          WHERE k.place <= i.indnkeyatts ORDER BY k.place),
       'plain', i.indexprs IS NULL AND i.indpred IS NULL AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'),
       'native', substr(pg_get_indexdef(i.indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s%I.%I ',
          CASE WHEN i.indisunique THEN 'UNIQUE ' END, x.relname, CASE WHEN x.relkind = 'I' THEN 'ONLY ' END,
          n.nspname, c.relname))),
       'constraint', (SELECT CASE WHEN condeferred THEN 'DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable THEN 'DEFERRABLE' ELSE '' END
                      FROM pg_constraint WHERE conrelid = c.oid AND conindid = i.indexrelid AND contype IN ('p', 'u')))
     FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
     WHERE i.indrelid = c.oid AND i.indisvalid AND NOT i.indisexclusion AND x.relname NOT LIKE '\_acequia\_%'
     ORDER BY x.relname),
  'constraints', ARRAY(
     SELECT json_build_object('name', conname, 'definition', pg_get_constraintdef(oid), 'indexed', contype = 'x')
     FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'x') ORDER BY conname),
  'foreign_keys', ARRAY(
     SELECT json_build_object(
       'name', f.conname,
       'parent', (SELECT json_build_object('schema', s.nspname, 'name', p.relname)
                  FROM pg_class p JOIN pg_namespace s ON s.oid = p.relnamespace WHERE p.oid = f.confrelid),
       'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = f.conrelid AND attnum = ANY (f.conkey)
                        ORDER BY array_position(f.conkey, attnum)),
       'parent_columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = f.confrelid AND attnum = ANY (f.confkey)
                               ORDER BY array_position(f.confkey, attnum)),
       'on_delete', f.confdeltype, 'on_update', f.confupdtype, 'match_full', f.confmatchtype = 'f',
       'deferrable', f.condeferrable, 'deferred', f.condeferred, 'validated', f.convalidated)
     FROM pg_constraint f WHERE f.conrelid = c.oid AND f.contype = 'f' AND f.conparentid = 0 ORDER BY f.conname),
  'dependents', ARRAY(
     SELECT json_build_object('table', json_build_object('schema', s.nspname, 'name', o.relname), 'on_delete', u.on_delete)
     FROM (SELECT DISTINCT coalesce(pg_partition_root(f.conrelid)::oid, f.conrelid, w.ev_class) AS oid, f.confdeltype AS on_delete
           FROM pg_depend d
           LEFT JOIN pg_constraint f ON d.classid = 'pg_constraint'::regclass AND f.oid = d.objid AND f.confrelid = d.refobjid
           LEFT JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid AND w.ev_class <> d.refobjid
           WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = ANY (tree.oids) AND d.deptype = 'n') u
     JOIN pg_class o ON o.oid = u.oid JOIN pg_namespace s ON s.oid = o.relnamespace
     WHERE o.relname NOT LIKE '\_acequia\_%'),
  'attachments', ARRAY(
     SELECT format('the trigger "%s"', tgname) FROM pg_trigger WHERE c.relhastriggers AND tgrelid = c.oid AND NOT tgisinternal
     UNION ALL SELECT format('its place in the publication "%s"', pubname)
     FROM pg_publication_rel JOIN pg_publication b ON b.oid = prpubid WHERE prrelid = c.oid),
  'uncopied', ARRAY(
     SELECT 'the row-security policies' WHERE c.relrowsecurity
     UNION ALL SELECT 'UNLOGGED' WHERE c.relpersistence = 'u'
     UNION ALL SELECT 'the partitioning' WHERE c.relkind = 'p'))
FROM (VALUES :names) wanted (schema, name)
JOIN pg_namespace n ON n.nspname = wanted.schema
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
CROSS JOIN LATERAL (
  SELECT CASE WHEN NOT c.relhassubclass THEN ARRAY[c.oid] ELSE ARRAY(
     WITH RECURSIVE below AS (SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid)
     SELECT oid FROM below) END AS oids
  OFFSET 0) tree
