-- The finished tree.
SELECT *,
  CASE
    WHEN "outlook"::TEXT COLLATE C = 'overcast' THEN 'yes'
    WHEN "outlook"::TEXT COLLATE C = 'rainy' THEN CASE
      WHEN "windy" = 'FALSE' THEN 'yes'
      WHEN "windy" = 'TRUE' THEN 'no'
      ELSE 'yes'  -- any other windy, or missing
    END
    WHEN "outlook"::TEXT COLLATE C = 'sunny' THEN CASE
      WHEN "humidity" <= 77.5e0 THEN 'yes'
      ELSE 'no'  -- humidity > 77.5 or missing
    END
    ELSE 'yes'  -- any other outlook, or missing
  END AS prediction
FROM weather_numeric;
