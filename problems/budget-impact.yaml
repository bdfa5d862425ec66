title: What would listing a new inhaler add to five years' spending?
description: Invented figures, for a region of 10,000 patients whom more join at the end of each year.
unit: GBP

parameters:
  new_price: 520
  diagnosed: 1200 * 1.05 ^ time

tree:
  decision: formulary
  options:
    unchanged: {with: {uptake: 0}, then: five years}
    listed: {with: {uptake: 40%}, then: five years}

subtrees:
  five years:
    markov: patients
    cycles: 5
    count: start
    start: {on the old: 9000, on neither: 1000}
    inflow: {on the old: (1 - uptake) * diagnosed, on the new: uptake * diagnosed}
    states:
      on the old:
        cost: {inhalers: 300, attacks: 1500 * 0.2}
        tally: {attacks: 0.2}
        to:
          on the new: {p: uptake / 2, cost: {lessons: 40}}
          on neither: 5%
          gone: 8%
          on the old: rest
      on the new:
        cost: {inhalers: new_price, attacks: 1500 * 0.12}
        tally: {attacks: 0.12}
        to: {on neither: 3%, gone: 8%, on the new: rest}
      on neither:
        cost: {attacks: 1500 * 0.45}
        tally: {attacks: 0.45}
        to: {on the old: 30%, gone: 8%, on neither: rest}
      gone: {}

expect:
  solve:
    options: {unchanged: 32992230, listed: 34980160}
    breakdown:
      listed:
        cost: {inhalers: 18565069, attacks: 16164154, lessons: 250937.8}
  solve --set new_price=380:
    decision: listed
