title: Listen again, or open a door?
description: >
  The tiger problem of Kaelbling, Littman and Cassandra (1998). A tiger waits behind one of two doors,
  and a reward behind the other. Its growl can be misheard. The game starts again whenever a door is
  opened.

parameters:
  heard: {value: 0.85, range: [0.7, 0.95], description: chance of hearing the right side}

periods: endless
discount: 1 / 0.95 - 1
diagram:
  tiger:
    chance: [left, right]
    start: &even [0.5, 0.5]
    given: [previous.move, previous.tiger]
    p: {listen: [[1, 0], [0, 1]], open left: *even, open right: *even}
  move: {decision: [listen, open left, open right], given: [previous.growl]}
  growl:
    chance: [left, right]
    given: [move, tiger]
    p: {listen: [[heard, rest], [rest, heard]], open left: *even, open right: *even}
  outcome:
    given: [move, tiger]
    payoff: {listen: -1, open left: [-100, 10], open right: [10, -100]}

expect:
  solve: {decision: listen, value: 19.371368 +- 0.02, state: hidden}
  solve --given move=listen --given growl=left --given move=listen --given growl=left:
    decision: open right
