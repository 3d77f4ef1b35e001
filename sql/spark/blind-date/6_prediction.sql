-- The finished tree.
SELECT *,
  CASE
    WHEN `looks` = 'handsome' THEN CASE
      WHEN `education` = 'bachelor' THEN 'yes'
      WHEN `education` = 'college' THEN CASE
        WHEN `height` = 'short' THEN 'no'
        WHEN `height` = 'tall' THEN 'yes'
        ELSE 'yes'  -- any other height, or missing
      END
      WHEN `education` = 'master' THEN 'yes'
      ELSE 'yes'  -- any other education, or missing
    END
    WHEN `looks` = 'plain' THEN 'no'
    ELSE 'no'  -- any other looks, or missing
  END AS prediction
FROM blind_date;
