-- The finished tree.
SELECT *,
  CASE
    WHEN STRING(BINARY(`looks`)) = 'handsome' THEN CASE
      WHEN STRING(BINARY(`education`)) = 'bachelor' THEN 'yes'
      WHEN STRING(BINARY(`education`)) = 'college' THEN CASE
        WHEN STRING(BINARY(`height`)) = 'short' THEN 'no'
        WHEN STRING(BINARY(`height`)) = 'tall' THEN 'yes'
        ELSE 'yes'  -- any other height, or missing
      END
      WHEN STRING(BINARY(`education`)) = 'master' THEN 'yes'
      ELSE 'yes'  -- any other education, or missing
    END
    WHEN STRING(BINARY(`looks`)) = 'plain' THEN 'no'
    ELSE 'no'  -- any other looks, or missing
  END AS prediction
FROM blind_date;
