-- Makes the arithmetic of a bucket's amounts. An amount is `whole` units and `part` / `span` of one
-- more, and is never below zero.
local function amounts(span)
  -- Carries whole units out of `part`, which may be above `span` or below zero.
  local function of(whole, part)
    whole = min(MAX_USE, whole + floor(part / span))
    if whole < 0 then
      return { whole = 0, part = 0 }
    end
    return { whole = whole, part = part % span }
  end

  local function plus(left, right)
    return of(left.whole + right.whole, left.part + right.part)
  end

  local function minus(left, right)
    return of(left.whole - right.whole, left.part - right.part)
  end

  local function least(left, right)
    if left.whole < right.whole or (left.whole == right.whole and left.part < right.part) then
      return left
    end
    return right
  end

  return { of = of, plus = plus, minus = minus, least = least }
end

