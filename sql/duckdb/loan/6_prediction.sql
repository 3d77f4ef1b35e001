-- The finished tree.
SELECT *,
  CASE
    WHEN "isHouse" = '否' THEN CASE
      WHEN "isWork" = '否' THEN '否'
      WHEN "isWork" = '是' THEN '是'
      ELSE '否'  -- any other isWork, or missing
    END
    WHEN "isHouse" = '是' THEN '是'
    ELSE '是'  -- any other isHouse, or missing
  END AS prediction
FROM loan;
