"""Text for real models. Nothing in Spillway was tuned on it."""

QUESTIONS = [
    "What should I keep in mind when buying a second-hand bicycle?",
    "Write a Python function that counts how often each word occurs in a text file.",
    "Why do some lakes freeze over in winter while others nearby stay open?",
]
ARTICLES = [
    "The bridge over the river will stay closed until autumn, the council said on Monday, after "
    "engineers found rust in four of its twelve cables. About 9,000 cars a day must now take a "
    "detour of eleven miles. A passenger boat will run every half hour from next week, free of "
    "charge. Shopkeepers on the north bank say that their takings have already fallen by a third, "
    "and have asked for their rates to be cut until the repairs are finished.",
    "A school that moved its first lesson from eight to half past nine says that lateness has "
    "halved and that marks in mathematics have risen. The head teacher credits the extra sleep, "
    "although a researcher who followed the trial warned that the school had also hired two new "
    "teachers that year. Some parents complain that they now leave for work before their children "
    "are up. Three neighbouring schools will try the same hours in September.",
    "Beekeepers in the valley have had their best harvest in twenty years, thanks to a wet spring "
    "and to farmers who sowed clover along the edges of their fields. The average hive gave 41 "
    "kilograms of honey, against 17 last year. Prices have not fallen, because drought ruined the "
    "harvest in the south. The local association, which had 30 members a decade ago, now has 140 "
    "and a waiting list for its course for beginners.",
]
