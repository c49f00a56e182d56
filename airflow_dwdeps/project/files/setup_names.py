"""The words in the path of a file that runs only once, as in `ddl/` or `orders_首日.sql`."""

from __future__ import annotations

import re

from airflow_dwdeps.lineage.names import split_name

# 首日 is "first day". It also begins the names of daily figures, such as 首日留存.
_CLEAR_WORDS = (
    r"(?<![a-z])(?:ddls?|init|initial|initiali[sz][a-z]+|setup|install|bootstrap|migrations?|once"
    r"|first.?(?:day|load|run|time))(?![a-z])"
    r"|建表|初始|一次性|(?:首日|首次|第一天)(?:装载|加载|导入|同步|全量|数据|(?![^\W_]))"
)
_ALL_WORDS = (
    rf"{_CLEAR_WORDS}|首日|首次|全量|历史|创建|补数|回刷"
    r"|(?<![a-z])(?:create|schemas?|tables|seeds?|first|full|backfill|history|hist?)(?![a-z])"
)
# The heading that Chinese warehouses put over the statement for the first day.
_FIRST_DAY_COMMENT = r"首[日次](?:数据)?[装加]载"


def is_called_setup(file: str, table: str) -> bool:
    """Tell whether a file's path says that it runs once."""
    return _has_word(_CLEAR_WORDS, file, table)


def has_first_day_heading(sql: str) -> bool:
    return not sql.isascii() and bool(re.search(_FIRST_DAY_COMMENT, sql))


def hints_at_setup(file: str, table: str = "") -> bool:
    """Tell whether a path has a word such as `create` or `full`, which some jobs have too."""
    return _has_word(_ALL_WORDS, file, table)


def setup_words(name: str) -> list[str]:
    return re.findall(_ALL_WORDS, name.lower())


def _has_word(words: str, file: str, table: str) -> bool:
    """A word of the table's own name says nothing, as in `first_orders.sql`."""
    path = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", file).lower()
    return any(word not in split_name(table)[-1] for word in re.findall(words, path))
