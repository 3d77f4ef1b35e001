-- The finished tree.
SELECT *,
  CASE
    WHEN "looks"::TEXT COLLATE C = 'handsome' THEN CASE
      WHEN "education"::TEXT COLLATE C = 'bachelor' THEN 'yes'
      WHEN "education"::TEXT COLLATE C = 'college' THEN CASE
        WHEN "height"::TEXT COLLATE C = 'short' THEN 'no'
        WHEN "height"::TEXT COLLATE C = 'tall' THEN 'yes'
        ELSE 'yes'  -- any other height, or missing
      END
      WHEN "education"::TEXT COLLATE C = 'master' THEN 'yes'
      ELSE 'yes'  -- any other education, or missing
    END
    WHEN "looks"::TEXT COLLATE C = 'plain' THEN 'no'
    ELSE 'no'  -- any other looks, or missing
  END AS prediction
FROM blind_date;
