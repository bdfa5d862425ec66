title: Does an anticoagulant prevent more harm than it does?
description: >-
  Invented figures. Strokes and bleeds are events within a year, after which most people are in the
  state in which they began it.
unit: {cost: GBP, effect: QALY}
willingness_to_pay: 20000

tree:
  decision: anticoagulant
  options:
    without: {with: {yearly_price: 0, stroke_risk: 5%, bleed_risk: 1%}, then: twenty years}
    with: {with: {yearly_price: 700, stroke_risk: 1.8%, bleed_risk: 3%}, then: twenty years}

subtrees:
  twenty years:
    markov: atrial fibrillation
    cycles: 20
    discount: 3.5%
    states:
      independent:
        on_entry: {cost: {work-up: 350}}
        cost: {tablets: yearly_price}
        effect: 0.8
        to:
          dead: 4%
          stroke:
            p: stroke_risk
            cost: {admissions: 12000}
            tally: {strokes: 1}
            to: {independent: 40%, dependent: 35%, dead: 25%}
          bleed:
            p: bleed_risk
            cost: {admissions: 3000}
            effect: -0.05
            tally: {bleeds: 1}
            to:
              independent: 85%
              intracranial: {p: 15%, cost: {admissions: 15000}, to: {dependent: 60%, dead: 40%}}
          independent: rest
      dependent:
        on_entry: {cost: {nursing: 6000}}
        cost: {nursing: 9000}
        effect: 0.4
        to: {dead: 15%, dependent: rest}
      dead: {}

expect:
  solve:
    decision: with
    increments:
      with: {icer: 1364.7}
    breakdown:
      with:
        cost: {work-up: 350, tablets: 6437.163, admissions: 3530.629, nursing: 4103.356}
        undiscounted: {tally: {strokes: 0.2211633, bleeds: 0.3686056}}
