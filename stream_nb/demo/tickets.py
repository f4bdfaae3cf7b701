"""Synthetic support tickets, put together at random from phrases written for the demo."""

import random

from stream_nb.events.paths import Event

_TOPICS = {
    "billing": (
        "invoice|receipt|refund|subscription fee|card payment|VAT number|discount code|annual plan|"
        "direct debit|credit note|renewal price|bank transfer|monthly statement|coupon|late fee",
        "shows the wrong amount|was charged twice|is in the wrong currency|went up without notice|was declined",
    ),
    "delivery": (
        "parcel|tracking link|courier|replacement unit|return label|package|shipment|pickup slot|"
        "customs form|pallet|locker code|postcode|second box|driver|spare part",
        "went to the wrong address|is stuck at the depot|arrived damaged|was left in the rain|is three days late",
    ),
    "login": (
        "password|reset link|two-factor code|username|passkey|single sign-on|recovery phrase|"
        "security question|authenticator|invitation|admin account|session|magic link|PIN|profile",
        "has expired|is rejected every time|locked me out|is not recognised|signs me out at once",
    ),
    "bug": (
        "export button|dashboard|search box|mobile app|calendar view|upload page|dark theme|chart|"
        "print preview|spreadsheet import|sidebar|filter menu|editor|plug-in|sync",
        "crashes on start|shows a blank screen|freezes after a minute|throws error 500|lost my changes",
    ),
}
_VAGUE = "is missing|does not work|looks wrong|needs fixing|has a problem|changed yesterday|never came through"
_OPENINGS = "Hello,|Hi team,|Good morning,|Urgent:|Sorry to bother you, but|Second time asking:|Quick one:"
_CLOSINGS = "Please help.|Can you check?|Thanks in advance.|What should I do?|I need this today.|Any news?"


def synthetic_tickets(count: int = 2000, seed: int = 7) -> list[Event]:
    """Some mention another topic's subject in passing, so a model is sometimes unsure, or wrong."""
    generator = random.Random(seed)

    def pick(phrases: str) -> str:
        return generator.choice(phrases.split("|"))

    tickets = []
    for number in range(count):
        label, other = generator.sample(list(_TOPICS), 2)
        subjects, troubles = _TOPICS[label]
        aside = f" after the {pick(_TOPICS[other][0])}" if generator.random() < 0.15 else ""
        trouble = pick(troubles if generator.random() < 0.4 else _VAGUE)
        text = f"{pick(_OPENINGS)} my {pick(subjects)} {trouble}{aside}. {pick(_CLOSINGS)}"
        tickets.append({"id": f"T-{number + 1}", "text": text, "label": label})
    # A subject that no other ticket has, for the model to get wrong.
    tickets[-1] |= {"text": "The doorbell never rang and my dashboard shows nobody was home.", "label": "delivery"}
    return tickets
