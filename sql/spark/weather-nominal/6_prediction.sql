-- The finished tree.
SELECT *,
  CASE
    WHEN `outlook` = 'overcast' THEN 'yes'
    WHEN `outlook` = 'rainy' THEN CASE
      WHEN `windy` = 'FALSE' THEN 'yes'
      WHEN `windy` = 'TRUE' THEN 'no'
      ELSE 'yes'  -- any other windy, or missing
    END
    WHEN `outlook` = 'sunny' THEN CASE
      WHEN `humidity` = 'high' THEN 'no'
      WHEN `humidity` = 'normal' THEN 'yes'
      ELSE 'no'  -- any other humidity, or missing
    END
    ELSE 'yes'  -- any other outlook, or missing
  END AS prediction
FROM weather_nominal;
