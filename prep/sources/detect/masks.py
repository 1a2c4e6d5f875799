"""What folders of pictures, and folders and files of masks, are usually called."""

import re

PICTURE_FOLDER = re.compile(r"(?i)(\w*[-_ ])?((jpeg)?(images?|imgs?)|photos|rgb|frames|leftimg8bit)(tr|ts)?")
MASK_FOLDER = re.compile(
    r"(?i)(\w*[-_ ])?(masks?|labels?|ann(otations?|ot)?|gt(fine|coarse)?|ground[-_ ]?truths?|trimaps?|manual|depths?|"
    r"seg(s|mentation\w*)?)(tr|ts)?"
)
MASK_STEM = re.compile(r"(?i)(.+?)([-_. ](masks?|seg(mentation)?|gt|label(ids)?|anno(tation)?|depth))([-_]\d+)?")
