-- The finished tree.
SELECT *,
  CASE
    WHEN STRING(BINARY(`outlook`)) = 'overcast' THEN 'yes'
    WHEN STRING(BINARY(`outlook`)) = 'rainy' THEN CASE
      WHEN `windy` = 'FALSE' THEN 'yes'
      WHEN `windy` = 'TRUE' THEN 'no'
      ELSE 'yes'  -- any other windy, or missing
    END
    WHEN STRING(BINARY(`outlook`)) = 'sunny' THEN CASE
      WHEN STRING(BINARY(`humidity`)) = 'high' THEN 'no'
      WHEN STRING(BINARY(`humidity`)) = 'normal' THEN 'yes'
      ELSE 'no'  -- any other humidity, or missing
    END
    ELSE 'yes'  -- any other outlook, or missing
  END AS prediction
FROM weather_nominal;
