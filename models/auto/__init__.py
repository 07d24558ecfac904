"""`auto`: one detector that learns from any mix of tags, clicks, spans and rejections.

It is in no paper. Training has two stages. First a small classifier of rows, the *teacher*, learns
from every label. Its curves then say where each tag's or click's actions may lie, as rival
*pseudo-spans*. Second, an ActionFormer learns from the true spans and from ever new draws of those.
Neither has a loss where the labels say nothing.
"""
