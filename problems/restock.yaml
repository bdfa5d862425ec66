title: When should a shop reorder, and how much?
description: >
  Made-up figures. Each week the shop counts its stock and may order more, which comes the same day.
  A delivery has a fixed charge, customers who find the shelf empty go elsewhere, and unsold units
  cost a little to store.

parameters:
  shelf: 50
  weekly_demand: {value: 5, range: [2, 10]}
  delivery: {value: 20, range: [5, 60]}
  price: {value: 8, range: [6, 12]}

periods: endless
discount: 1 / 0.97 - 1
diagram:
  stock: {is: previous.unsold, start: 0}
  order: {decision: 0..shelf, given: [stock]}
  demand: {chance: poisson(weekly_demand)}
  unsold: {is: "max(0, stock + order - demand)"}
  takings: {payoff: price * (stock + order - unsold)}
  goods: {cost: 3 * order + delivery * (order > 0)}
  storage: {cost: 0.1 * unsold}

subject_to:
  - stock + order <= shelf

expect:
  solve: {value: 610.11488, state: seen}
  solve --given stock=0: {decision: "34"}
