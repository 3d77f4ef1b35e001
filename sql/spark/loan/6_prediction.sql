-- The finished tree.
SELECT *,
  CASE
    WHEN STRING(BINARY(`isHouse`)) = '否' THEN CASE
      WHEN STRING(BINARY(`isWork`)) = '否' THEN '否'
      WHEN STRING(BINARY(`isWork`)) = '是' THEN '是'
      ELSE '否'  -- any other isWork, or missing
    END
    WHEN STRING(BINARY(`isHouse`)) = '是' THEN '是'
    ELSE '是'  -- any other isHouse, or missing
  END AS prediction
FROM loan;
