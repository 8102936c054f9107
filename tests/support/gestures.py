"""What a person does in a browser."""

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def lasso(page, left, top, right, bottom):
    """In shares of the picture."""
    page.locator("canvas").wait_for()
    box = page.locator("canvas").bounding_box()
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    for number, (x, y) in enumerate(corners):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if not number:
            page.mouse.down()
    page.mouse.up()
