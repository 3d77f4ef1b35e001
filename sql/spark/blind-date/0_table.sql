-- The sample table, as a view for the other files to read.
CREATE OR REPLACE TEMPORARY VIEW blind_date AS
SELECT * FROM (VALUES
  ('master', 'short', 'middle', 'plain', 'no'),
  ('bachelor', 'tall', 'high', 'handsome', 'yes'),
  ('master', 'tall', 'high', 'handsome', 'yes'),
  ('bachelor', 'medium', 'high', 'plain', 'no'),
  ('bachelor', 'tall', 'high', 'handsome', 'yes'),
  ('master', 'medium', 'high', 'plain', 'no'),
  ('bachelor', 'tall', 'low', 'handsome', 'yes'),
  ('bachelor', 'short', 'middle', 'handsome', 'yes'),
  ('master', 'medium', 'high', 'plain', 'no'),
  ('none', 'short', 'low', 'plain', 'no'),
  ('college', 'short', 'low', 'handsome', 'no'),
  ('college', 'short', 'low', 'plain', 'no'),
  ('bachelor', 'tall', 'high', 'plain', 'no'),
  ('bachelor', 'tall', 'high', 'plain', 'no'),
  ('master', 'short', 'middle', 'plain', 'no'),
  ('bachelor', 'tall', 'low', 'handsome', 'yes'),
  ('college', 'tall', 'middle', 'handsome', 'yes'),
  ('bachelor', 'medium', 'middle', 'handsome', 'yes'),
  ('bachelor', 'tall', 'high', 'handsome', 'yes'),
  ('college', 'short', 'low', 'plain', 'no')
) AS cells(`education`, `height`, `income`, `looks`, `meet`);
