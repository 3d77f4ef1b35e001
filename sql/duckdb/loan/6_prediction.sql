-- The finished tree.
SELECT *,
  CASE
    WHEN "isHouse"::TEXT COLLATE C = '否' THEN CASE
      WHEN "isWork"::TEXT COLLATE C = '否' THEN '否'
      WHEN "isWork"::TEXT COLLATE C = '是' THEN '是'
      ELSE '否'  -- any other isWork, or missing
    END
    WHEN "isHouse"::TEXT COLLATE C = '是' THEN '是'
    ELSE '是'  -- any other isHouse, or missing
  END AS prediction
FROM loan;
